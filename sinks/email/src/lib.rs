//! eventfan's templated email sink.
