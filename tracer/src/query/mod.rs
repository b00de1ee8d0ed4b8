//! Questions, and their answers as data. Only `render` turns them into text.

pub mod archive;
pub mod coverage;
pub mod filter;
pub mod helm;
pub mod history;
pub mod local;
pub mod top;
pub mod types;
