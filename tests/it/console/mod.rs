//! The console, used in a browser.

mod checks;
mod dead;
mod history;
mod overview;
mod parked;
mod shop;
mod signing_in;
mod sinks;
mod timeline;
mod tour;
mod trend;
