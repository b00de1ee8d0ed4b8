mod differential;
mod discovery;
mod effects;
mod executables;
mod hostile;
mod lifecycle;
mod object;
mod requests;
