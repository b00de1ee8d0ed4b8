//! Questions, and their answers as data. Only `render` turns them into text.

pub mod api;
pub mod archive;
pub mod census;
pub mod coverage;
pub mod filter;
pub mod helm;
pub mod history;
pub mod local;
pub mod log;
mod order;
pub mod remote;
pub mod top;
pub mod types;
