//! The ways out for records, apart from the store: standard output and OTLP.

pub mod otlp;
pub mod stdout;
