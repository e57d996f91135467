//! TensorFlow models, written here as protobuf text. Those that TensorFlow itself writes are in `make test-all`.

mod build;
mod graphs;
mod saved_models;
