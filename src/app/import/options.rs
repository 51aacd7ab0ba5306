//! What a manifest leaves to the cluster's configuration.

/// A namespace and a name.
pub type Key = (String, String);

#[derive(Default)]
pub struct Options {
    /// The namespace of objects that name none.
    pub namespace: Option<String>,
    /// Public hosts are `<name>.<namespace>.<domain>`.
    pub domain: Option<String>,
}

impl Options {
    /// `written` is the namespace that an object names.
    pub(super) fn namespace_for(&self, written: Option<String>) -> Option<String> {
        written.or_else(|| self.namespace.clone())
    }

    pub(super) fn key(&self, written: Option<String>, name: String) -> Key {
        (self.namespace_for(written).unwrap_or_else(|| "default".into()), name)
    }
}
