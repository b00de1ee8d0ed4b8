mod audit;
mod delivery;
mod metrics;
mod otlp;
