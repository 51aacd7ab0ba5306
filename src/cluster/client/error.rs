//! Why a call to the API server failed.

#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    #[error(
        "cannot load the cluster's credentials: {0}; point KUBECONFIG at a kubeconfig that works \
         with kubectl, or run wakegate in the cluster"
    )]
    Config(String),
    /// The server may have received the request all the same.
    #[error(
        "cannot reach the cluster at {url}: {cause}; check that it is up, and that the \
         kubeconfig's current context is the right one"
    )]
    Unreachable { url: String, cause: String },
    #[error("the cluster does not accept wakegate's credentials; renew them")]
    Unauthorized,
    #[error("{0}; grant that right in a Role and bind it to this user")]
    Forbidden(String),
    #[error("the cluster answered {code}: {message}")]
    Status { code: u16, message: String },
    /// What was asked for cannot be used. The text includes the remedy.
    #[error("{0}")]
    Unusable(String),
}

impl From<kube::core::request::Error> for ApiError {
    fn from(error: kube::core::request::Error) -> Self {
        Self::Unusable(error.to_string())
    }
}

impl ApiError {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Status { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// Whether the server may have acted on the request, and might answer the next one.
    pub fn is_inconclusive(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::Status { code: 500.., .. })
    }

    /// Whether the server rejected the request, and will keep doing so until a person acts.
    pub fn is_refusal(&self) -> bool {
        match self {
            Self::Forbidden(_) => true,
            Self::Status { code, .. } => !matches!(code, 409 | 410 | 429 | 500..),
            _ => false,
        }
    }

    /// Whether a write that failed with this error may have been stored, or may yet be.
    pub fn may_be_stored(&self) -> bool {
        // A webhook that fails or denies can cause a 500 too, but it runs before anything is stored.
        let by_admission = ["failed calling webhook", "denied the request"];
        self.is_inconclusive() && !by_admission.iter().any(|sign| self.to_string().contains(sign))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_that_admission_stopped_cannot_land() {
        let may_be_stored =
            |message: &str| ApiError::Status { code: 500, message: message.into() }.may_be_stored();
        assert!(!may_be_stored(
            r#"Internal error occurred: failed calling webhook "a.example": EOF"#
        ));
        assert!(!may_be_stored(r#"admission webhook "a.example" denied the request: no policy"#));
        assert!(may_be_stored("etcdserver: request timed out"));
    }
}
