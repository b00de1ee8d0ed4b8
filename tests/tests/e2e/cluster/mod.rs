mod api;
mod chart;
mod plugin;
