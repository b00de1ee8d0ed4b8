mod audit;
mod coverage;
mod delivery;
mod metrics;
mod otlp;
