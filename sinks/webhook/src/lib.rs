//! eventfan's webhook sink.
