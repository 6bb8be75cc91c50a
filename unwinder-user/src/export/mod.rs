//! OTLP and Pyroscope.
