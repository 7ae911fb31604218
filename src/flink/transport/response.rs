//! Reads and decodes a response, at a cost to other jobs that is independent of its size.

use std::pin::pin;

use bytes::Bytes;
use http::{Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Body;
use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::flink::RequestFailure;
use crate::flink::error::sanitize_message;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The size limit of error responses, and of responses that do not grow with the job.
pub const MAX_SMALL_RESPONSE_BYTES: usize = 1 << 20;
/// About half a millisecond of decoding. A larger body is decoded on a blocking thread.
const MAX_INLINE_DECODE_BYTES: usize = 256 << 10;
/// Responses above this size need a permit, so that a few clusters cannot exhaust the memory.
const LARGE_RESPONSE_BYTES: usize = 4 << 20;
static LARGE_RESPONSE_PERMITS: Semaphore = Semaphore::const_new(4);

pub struct BufferedResponse {
    pub status: StatusCode,
    pub body: Vec<u8>,
    permit: Option<SemaphorePermit<'static>>,
}

impl BufferedResponse {
    /// Rejects a response without reading it if its declared length exceeds `limit` bytes.
    pub async fn read(
        response: Response<impl Body<Data = Bytes, Error: Into<BoxError>>>,
        limit: usize,
    ) -> Result<Self, RequestFailure> {
        let (status, mut frames) = (response.status(), pin!(response.into_body()));
        let limit = if status.is_success() { limit } else { limit.min(MAX_SMALL_RESPONSE_BYTES) };
        let declared_length = usize::try_from(frames.size_hint().lower()).unwrap_or(usize::MAX);
        let mut buffered = Self { status, body: Vec::new(), permit: None };
        buffered.reserve_capacity(declared_length, limit).await?;
        while let Some(frame) = frames.frame().await.transpose().map_err(convert_transport_error)? {
            if let Some(data) = frame.data_ref() {
                buffered.reserve_capacity(data.len(), limit).await?;
                buffered.body.extend_from_slice(data);
            }
        }
        Ok(buffered)
    }

    async fn reserve_capacity(
        &mut self,
        additional: usize,
        limit: usize,
    ) -> Result<(), RequestFailure> {
        let length = self.body.len().saturating_add(additional);
        if length > limit {
            return Err(RequestFailure::TooLarge(limit));
        }
        if length > LARGE_RESPONSE_BYTES && self.permit.is_none() {
            self.permit = LARGE_RESPONSE_PERMITS.acquire().await.ok();
        }
        self.body.reserve(additional);
        Ok(())
    }

    pub async fn decode<T: DeserializeOwned + Send + 'static>(self) -> Result<T, RequestFailure> {
        if self.body.len() <= MAX_INLINE_DECODE_BYTES {
            return self.parse();
        }
        let parsed = tokio::task::spawn_blocking(move || self.parse()).await;
        parsed.unwrap_or_else(|error| {
            Err(RequestFailure::Malformed(sanitize_message(&error.to_string())))
        })
    }

    fn parse<T: DeserializeOwned>(self) -> Result<T, RequestFailure> {
        if self.status.is_redirection() {
            Err(RequestFailure::Redirected(self.status))
        } else if self.status.is_success() {
            let parsed = serde_json::from_slice(&self.body);
            parsed.map_err(|error| RequestFailure::Malformed(sanitize_message(&error.to_string())))
        } else {
            Err(RequestFailure::from_error_response(self.status, &self.body))
        }
    }
}

/// Converts an error below the HTTP layer.
pub fn convert_transport_error(error: impl Into<BoxError>) -> RequestFailure {
    RequestFailure::from_transport_error(&*error.into())
}

#[cfg(test)]
mod tests {
    use std::thread::{self, ThreadId};

    use futures::FutureExt;
    use http_body_util::Full;
    use serde::{Deserialize, Deserializer, de::IgnoredAny};

    use super::*;

    /// Records the thread that decoded it.
    struct DecodingThread(ThreadId);

    impl<'de> Deserialize<'de> for DecodingThread {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            IgnoredAny::deserialize(deserializer).map(|_| Self(thread::current().id()))
        }
    }

    async fn read(bytes: usize) -> BufferedResponse {
        let body = Full::new(Bytes::from(" ".repeat(bytes - 1) + "0"));
        BufferedResponse::read(Response::new(body), usize::MAX).await.unwrap()
    }

    #[tokio::test]
    async fn a_large_response_is_decoded_on_a_blocking_thread() {
        for (bytes, is_inline) in
            [(MAX_INLINE_DECODE_BYTES, true), (MAX_INLINE_DECODE_BYTES + 1, false)]
        {
            let DecodingThread(thread) = read(bytes).await.decode().await.unwrap();
            assert_eq!(thread == thread::current().id(), is_inline);
        }
    }

    #[tokio::test]
    async fn only_large_responses_wait_for_a_permit() {
        let mut held = futures::future::join_all([LARGE_RESPONSE_BYTES + 1; 4].map(read)).await;
        assert!(read(LARGE_RESPONSE_BYTES + 1).now_or_never().is_none());
        assert!(read(LARGE_RESPONSE_BYTES).now_or_never().is_some());
        held.pop();
        assert!(read(LARGE_RESPONSE_BYTES + 1).now_or_never().is_some());
    }
}
