//! Makes the record of each request that passes.

mod body;
pub mod decode;
mod effects;
mod exchange;

pub use self::{body::ResponseBody, exchange::Exchange};
