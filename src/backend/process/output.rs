//! A process's output, copied to wakegate's own with the pod's name before each line.

use std::io::{self, BufRead, BufReader, Read};

use tokio::sync::watch;

use crate::telemetry::process_output;

/// A longer line is passed on in pieces.
const MAX_LINE: u64 = 16 << 10;
/// This much of the last line is kept, to explain a failed start.
const MAX_QUOTED: usize = 200;

/// The channel holds the last line that was not blank, and closes with the pipe.
pub struct Output(watch::Receiver<Vec<u8>>);

impl Output {
    /// Lines that nobody takes from wakegate are dropped, so the program never blocks on them.
    pub fn relay(name: &str, reader: impl Read + Send + 'static) -> io::Result<Self> {
        let (last, output) = watch::channel(Vec::new());
        let writer = process_output::writer()?;
        let prefix = format!("[{name}] ");
        std::thread::Builder::new().name("output".into()).spawn(move || {
            for_each_line(reader, |line| {
                writer.send_with_backpressure([prefix.as_bytes(), line, b"\n"].concat());
                if !line.trim_ascii().is_empty() {
                    last.send_replace(line[..line.len().min(MAX_QUOTED)].to_vec());
                }
            });
        })?;
        Ok(Self(output))
    }

    /// Ends once every process that held the pipe has gone, and all it wrote has been queued.
    pub async fn closed(&self) {
        let _ = self.0.clone().wait_for(|_| false).await;
    }

    pub fn last_line(&self) -> Option<String> {
        let line = self.0.borrow();
        (!line.is_empty()).then(|| String::from_utf8_lossy(line.trim_ascii()).into_owned())
    }
}

fn for_each_line(reader: impl Read, mut each: impl FnMut(&[u8])) {
    let mut reader = BufReader::new(reader);
    let mut line = Vec::new();
    while let Ok(1..) = reader.by_ref().take(MAX_LINE).read_until(b'\n', &mut line) {
        each(line.strip_suffix(b"\n").unwrap_or(&line));
        line.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_line_comes_in_pieces_and_an_unfinished_one_is_not_lost() {
        let text = format!("ab\n\n{}\nend", "x".repeat(40_000));
        let mut lengths = Vec::new();
        for_each_line(text.as_bytes(), |line| lengths.push(line.len()));
        assert_eq!(lengths, [2, 0, 16_384, 16_384, 7232, 3]);
    }
}
