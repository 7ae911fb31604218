//! Failed requests to the API server.

use http::StatusCode;

use crate::rescale::ReconcileError;
use crate::scaling::Reason;

/// The API server's own message, if it responded.
pub fn describe_api_error(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => other.to_string(),
    }
}

/// A failed request, and the `step` that it was made for.
#[derive(Debug, thiserror::Error)]
#[error("cannot {step}: {}", describe_api_error(error))]
pub struct ApiRequestError {
    step: String,
    error: kube::Error,
}

impl ApiRequestError {
    /// For `map_err`.
    pub fn with_step(step: impl Into<String>) -> impl FnOnce(kube::Error) -> Self {
        move |error| Self { step: step.into(), error }
    }

    pub fn has_status(&self, code: StatusCode) -> bool {
        matches!(&self.error, kube::Error::Api(status) if status.code == code.as_u16())
    }
}

impl ReconcileError {
    /// For `map_err`: `step` names the request that failed.
    pub fn kubernetes(step: &str) -> impl FnOnce(kube::Error) -> Self {
        move |error| {
            let is_conflict = matches!(&error, kube::Error::Api(status) if status.is_conflict());
            let message = ApiRequestError::with_step(step)(error).to_string();
            match is_conflict {
                true => Self::Conflict(message),
                false => Self::hold(Reason::KubernetesError, message),
            }
        }
    }
}
