//! Questions, and their answers as data. Only `render` turns them into text.

pub mod coverage;
pub mod helm;
pub mod hints;
pub mod history;
pub mod log;
mod order;
pub mod question;
pub mod top;
mod types;
