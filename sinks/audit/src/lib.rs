//! eventfan's audit history sink.
