//! A fault that belongs to no running revision.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::app::AppId;

/// Why a file, an App or a certificate is not in use. A file's problem may belong to no App.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Problem {
    pub namespace: Option<Arc<str>>,
    pub app: Option<Arc<str>>,
    pub message: String,
}

impl Problem {
    pub fn new(app: Option<&AppId>, message: String) -> Self {
        let (namespace, app) = app.map(|id| (id.namespace.clone(), id.name.clone())).unzip();
        Self { namespace, app, message }
    }

    pub fn subject(&self) -> Option<AppId> {
        Some(AppId::new(self.namespace.as_ref()?, self.app.as_ref()?))
    }
}
