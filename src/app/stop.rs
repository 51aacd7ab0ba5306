//! How a local program is stopped: the signal that asks it to, and the time that it gets.

use std::fmt;
use std::str::FromStr;

use rustix::process::Signal;

use super::Span;
use super::text::serde_as_text;

/// The signals that a program can handle, and that programs take as a request to shut down.
const SIGNALS: [(&str, Signal); 9] = [
    ("SIGTERM", Signal::TERM),
    ("SIGINT", Signal::INT),
    ("SIGQUIT", Signal::QUIT),
    ("SIGHUP", Signal::HUP),
    ("SIGUSR1", Signal::USR1),
    ("SIGUSR2", Signal::USR2),
    ("SIGWINCH", Signal::WINCH),
    ("SIGABRT", Signal::ABORT),
    ("SIGALRM", Signal::ALARM),
];
const UNCATCHABLE: [(&str, Signal); 2] = [("SIGKILL", Signal::KILL), ("SIGSTOP", Signal::STOP)];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SignalError {
    #[error(
        "`{0:.64}` is not a stop signal; write one of {names}",
        names = SIGNALS.map(|(name, _)| name).join(", ")
    )]
    Unknown(String),
    #[error(
        "a program cannot handle {0}; write a signal such as SIGTERM, and lower stopTimeout to \
         have it killed sooner"
    )]
    Uncatchable(&'static str),
}

/// A signal is written as `SIGINT`, as `INT`, in either case, or as this system's number for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct StopSignal(usize);

impl StopSignal {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..SIGNALS.len()).map(Self)
    }

    pub fn signal(self) -> Signal {
        SIGNALS[self.0].1
    }

    /// The name as a shell's `kill` and `trap` take it, without `SIG`.
    pub fn short_name(self) -> &'static str {
        SIGNALS[self.0].0.trim_start_matches("SIG")
    }
}

impl FromStr for StopSignal {
    type Err = SignalError;

    fn from_str(text: &str) -> Result<Self, SignalError> {
        let upper = text.trim().to_ascii_uppercase();
        let name = format!("SIG{}", upper.strip_prefix("SIG").unwrap_or(&upper));
        let is_meant = |(known, signal): &(&str, Signal)| {
            *known == name || upper.parse() == Ok(signal.as_raw())
        };
        if let Some(index) = SIGNALS.iter().position(is_meant) {
            return Ok(Self(index));
        }
        if let Some((name, _)) = UNCATCHABLE.into_iter().find(is_meant) {
            return Err(SignalError::Uncatchable(name));
        }
        Err(SignalError::Unknown(text.into()))
    }
}

impl fmt::Display for StopSignal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(SIGNALS[self.0].0)
    }
}

serde_as_text!(StopSignal, {"x-kubernetes-int-or-string": true});

/// A process's `stopSignal` and `stopTimeout`, with their defaults filled in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StopPolicy {
    pub signal: StopSignal,
    pub timeout: Span,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(json: &str) -> Result<String, String> {
        let signal = serde_json::from_str::<StopSignal>(json);
        signal.map(|signal| signal.to_string()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_signal_is_read_as_docker_and_systemd_spell_it() {
        for json in [r#""SIGINT""#, r#""INT""#, r#""sigint""#, r#""Int""#, r#""2""#, "2"] {
            assert_eq!(read(json).as_deref(), Ok("SIGINT"), "{json}");
        }
        for signal in StopSignal::all() {
            assert_eq!(signal.short_name().parse(), Ok(signal));
        }
    }

    #[test]
    fn what_cannot_ask_a_program_to_stop_is_refused_with_a_remedy() {
        for json in [r#""SIGKILL""#, r#""stop""#, "9"] {
            assert!(read(json).unwrap_err().contains("lower stopTimeout"), "{json}");
        }
        for json in [r#""SIGITN""#, r#""""#, r#""SIG2""#, r#""INT; id""#, "0", "-2", "true"] {
            assert!(read(json).unwrap_err().contains("write one of SIGTERM, SIGINT"), "{json}");
        }
    }
}
