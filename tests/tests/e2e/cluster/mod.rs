mod api;
pub mod chart;
mod plugin;
mod released;
mod scheduling;
mod systemd;
