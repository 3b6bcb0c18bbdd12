//! eventfan's approval workflow sink.
