//! A job's stored state: its status, its history and its seed.

pub mod history;
pub mod integrity;
pub mod seed;
pub mod status_codec;
