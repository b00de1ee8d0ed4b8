mod clusters;
mod commands;
mod reports;
mod store;
mod stories;
