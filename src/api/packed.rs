//! A value that is seldom read, kept as compressed JSON in a single allocation.

use std::marker::PhantomData;

use lz4_flex::block::{compress_prepend_size, decompress_size_prepended};
use serde::{Serialize, de::DeserializeOwned};

#[derive(Clone, Debug, PartialEq)]
pub struct Packed<T>(Box<[u8]>, PhantomData<fn() -> T>);

impl<T: Serialize + DeserializeOwned> Packed<T> {
    pub fn new(value: &T) -> Self {
        let json = serde_json::to_vec(value).unwrap_or_default();
        // Copied, because the compressor's buffer is sized for the worst case.
        Self(compress_prepend_size(&json)[..].into(), PhantomData)
    }

    /// `None` for a value that JSON cannot represent.
    pub fn unpack(&self) -> Option<T> {
        serde_json::from_slice(&decompress_size_prepended(&self.0).ok()?).ok()
    }
}
