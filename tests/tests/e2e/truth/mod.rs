//! An answer is true, or says what it cannot speak for. No test here waits for the store before it asks.

pub mod answer;
mod blame;
mod filters;
mod identity;
mod policy;
pub mod room;
mod sources;
mod timing;
mod unseen;
mod wording;
