mod differential;
mod effects;
mod faults;
mod identity;
mod limits;
mod setup;
mod transparency;
