//! Questions, and their answers as data. Only `render` turns them into text.

pub mod caller;
pub mod causes;
pub mod changes;
pub mod coverage;
mod credit;
pub mod event;
pub mod fight;
pub mod helm;
pub mod hints;
pub mod history;
pub mod latest;
pub mod life;
pub mod log;
pub mod minting;
mod no_ops;
mod order;
pub mod overview;
pub mod question;
mod relay;
#[cfg(test)]
mod sketch;
pub mod span;
pub mod suggestions;
pub mod timeline;
pub mod top;
mod twins;
mod types;
mod window;

pub use self::types::UnknownType;
