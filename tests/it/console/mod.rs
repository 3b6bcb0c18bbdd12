//! The console, used in a browser.

mod checks;
mod dead;
mod history;
mod parked;
mod shop;
mod signing_in;
mod timeline;
mod tour;
