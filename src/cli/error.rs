//! Formatting of errors for standard error.

/// Formats an error with its causes. An API server error is reduced to its message.
pub fn describe_error(error: &anyhow::Error) -> String {
    let mut parts = Vec::new();
    for cause in error.chain() {
        if let Some(kube::Error::Api(status)) = cause.downcast_ref() {
            parts.push(status.message.clone());
            break;
        }
        parts.push(cause.to_string());
    }
    parts.join(": ")
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_api_error_is_formatted_as_its_message() {
        let status = kube::core::Status::failure("bad selector", "BadRequest");
        let error = anyhow::Error::from(kube::Error::Api(status.into())).context("cannot list");
        assert_eq!(super::describe_error(&error), "cannot list: bad selector");
    }
}
