//! Lists the manifests in a folder, and reads their text.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::app::yaml::Diagnostic;

/// This is room for 10,000 Apps of 3 KiB each.
const MAX_BYTES: u64 = 32 << 20;

/// Hidden names are editors' scratch files, or the internal links of a mounted ConfigMap.
pub fn is_manifest(name: &Path) -> bool {
    let extension = name.extension().map(OsStr::to_ascii_lowercase).unwrap_or_default();
    matches!(extension.to_str(), Some("yaml" | "yml" | "json"))
        && !name.as_os_str().as_encoded_bytes().starts_with(b".")
}

pub fn manifests_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if is_manifest(entry.file_name().as_ref())
            && entry.file_type().is_ok_and(|kind| kind.is_file() || kind.is_symlink())
        {
            files.push(entry.path());
        }
    }
    files.sort_unstable_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    Ok(files)
}

/// Reads a manifest that has just been opened, up to the limit on its size.
pub fn read_text(opened: io::Result<impl Read>) -> Result<String, Diagnostic> {
    let unreadable = |error: io::Error| {
        Diagnostic::new(0, format!("cannot be read: {error}; check the path and its permissions"))
    };
    let mut bytes = Vec::new();
    opened.map_err(unreadable)?.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Diagnostic::new(0, "is larger than 32 MiB; split it into several files"));
    }
    let text = str::from_utf8(&bytes).map_err(|error| {
        let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
        Diagnostic::new(line, "is not UTF-8; save it as UTF-8")
    })?;
    // Files that were joined with `cat` have each kept their byte-order mark.
    let mut text = text.replace("\n\u{feff}", "\n");
    text.shrink_to_fit();
    Ok(text)
}
