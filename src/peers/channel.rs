//! Sends messages over one connection as lines of JSON, with a bound on size and on every wait.

use std::convert::Infallible;
use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::io::{ReadHalf, WriteHalf};
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::shares::SESSION_TIMEOUT;

/// One revision's report takes some 170 bytes a pod, so this is room for tens of thousands of pods.
pub(super) const MAX_MESSAGE_BYTES: u64 = 8 << 20;

#[derive(Debug, thiserror::Error)]
pub(super) enum ChannelError {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("no answer in {}s", SESSION_TIMEOUT.as_secs())]
    TimedOut(#[from] tokio::time::error::Elapsed),
    #[error("the connection was closed")]
    Closed,
    #[error("a message is longer than {MAX_MESSAGE_BYTES} bytes")]
    TooLong,
    #[error("a message cannot be read: {0}")]
    Malformed(#[from] serde_json::Error),
}

pub(super) struct Incoming<S>(BufReader<ReadHalf<S>>);
pub(super) struct Outgoing<S>(WriteHalf<S>);

pub(super) fn open<S: AsyncRead + AsyncWrite>(stream: S) -> (Incoming<S>, Outgoing<S>) {
    let (reader, writer) = tokio::io::split(stream);
    (Incoming(BufReader::new(reader)), Outgoing(writer))
}

/// Passes each incoming message to `receive`, and sends what `take` returns whenever `changed` is
/// notified, until `take` returns `None` or the connection fails. Nothing queues up behind a slow
/// peer, which gets only the latest state.
pub(super) async fn exchange<S: AsyncRead + AsyncWrite, In: DeserializeOwned, Out: Serialize>(
    (mut incoming, mut outgoing): (Incoming<S>, Outgoing<S>),
    changed: &Notify,
    mut receive: impl FnMut(In),
    mut take: impl FnMut() -> Option<Vec<Out>>,
) -> Result<Infallible, ChannelError> {
    let read = async {
        loop {
            receive(incoming.receive().await?);
        }
    };
    let write = async {
        loop {
            let notified = changed.notified();
            match take().ok_or(ChannelError::Closed)? {
                messages if messages.is_empty() => notified.await,
                messages => outgoing.send(&messages).await?,
            }
        }
    };
    tokio::select! { end = read => end, end = write => end }
}

impl<S: AsyncRead> Incoming<S> {
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T, ChannelError> {
        let mut line = Vec::new();
        let mut bounded = (&mut self.0).take(MAX_MESSAGE_BYTES);
        match timeout(SESSION_TIMEOUT, bounded.read_until(b'\n', &mut line)).await? {
            Ok(_) if line.ends_with(b"\n") => Ok(serde_json::from_slice(&line)?),
            Ok(_) if bounded.limit() == 0 => Err(ChannelError::TooLong),
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error.into()),
            _ => Err(ChannelError::Closed),
        }
    }
}

impl<S: AsyncWrite> Outgoing<S> {
    pub async fn send<T: Serialize>(&mut self, messages: &[T]) -> Result<(), ChannelError> {
        let mut lines = Vec::new();
        for message in messages {
            serde_json::to_writer(&mut lines, message)?;
            lines.push(b'\n');
        }
        let write = async {
            self.0.write_all(&lines).await?;
            self.0.flush().await
        };
        Ok(timeout(SESSION_TIMEOUT, write).await??)
    }
}
