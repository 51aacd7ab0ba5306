//! The queue through which all local processes write to standard output.

use std::io;
use std::sync::OnceLock;

use metrics::counter;

use super::writer::Writer;

static WRITER: OnceLock<Writer> = OnceLock::new();

/// Starts its thread on the first call.
pub fn writer() -> io::Result<&'static Writer> {
    if let Some(writer) = WRITER.get() {
        return Ok(writer);
    }
    let dropped = counter!("wakegate_process_output_dropped_total");
    let writer = Writer::start("process-output", io::stdout(), dropped)?;
    Ok(WRITER.get_or_init(|| writer))
}

/// Waits briefly for the queued lines to be written.
pub fn flush() {
    WRITER.get().into_iter().for_each(Writer::flush);
}
