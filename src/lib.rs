//! eventfan.
