//! HTTP/2 frame by frame, for what no library will send.

use std::net::SocketAddr;

use super::{HOST, Wire};

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const RESET: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
pub const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;

pub const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

#[derive(Debug)]
pub struct Frame {
    pub kind: u8,
    pub flags: u8,
    pub stream: u32,
    pub payload: Vec<u8>,
}

pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// Takes fields of under 127 bytes, and writes them as literals.
pub fn headers(stream: u32, flags: u8, fields: &[(&str, &str)]) -> Vec<u8> {
    let text = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
    let block = fields.iter().flat_map(|(name, value)| [vec![0], text(name), text(value)]);
    frame(HEADERS, flags | END_HEADERS, stream, &block.flatten().collect::<Vec<_>>())
}

/// The head of a POST to the App.
pub fn post(stream: u32, flags: u8, more: &[(&str, &str)]) -> Vec<u8> {
    let start = [(":method", "POST"), (":scheme", "http"), (":authority", HOST), (":path", "/")];
    headers(stream, flags, &[&start, more].concat())
}

/// A whole answer with status 200.
pub fn answer(stream: u32, body: &[u8]) -> Vec<u8> {
    [headers(stream, 0, &[(":status", "200")]), frame(DATA, END_STREAM, stream, body)].concat()
}

pub fn reset(stream: u32, reason: h2::Reason) -> Vec<u8> {
    frame(RESET, 0, stream, &u32::from(reason).to_be_bytes())
}

pub fn go_away(last_stream: u32) -> Vec<u8> {
    frame(GOAWAY, 0, 0, &[last_stream.to_be_bytes(), [0; 4]].concat())
}

/// Lets the peer send 1 GiB on each stream, and on the connection.
pub fn widest_windows() -> Vec<u8> {
    const INITIAL_WINDOW_SIZE: [u8; 2] = [0, 4];
    let size = (1_u32 << 30).to_be_bytes();
    let setting = [&INITIAL_WINDOW_SIZE[..], &size].concat();
    [frame(SETTINGS, 0, 0, &setting), frame(WINDOW_UPDATE, 0, 0, &size)].concat()
}

impl Wire {
    pub async fn open_http2(address: SocketAddr) -> Self {
        Self::open(address, [PREFACE, &frame(SETTINGS, 0, 0, &[])].concat()).await
    }

    pub async fn serve_http2(mut self) -> Self {
        assert_eq!(self.take(PREFACE.len()).await, PREFACE);
        self.send(frame(SETTINGS, 0, 0, &[])).await;
        self
    }

    /// The next frame that carries a part of a message, or ends one. The rest are seen to here.
    pub async fn frame(&mut self) -> Frame {
        loop {
            let head = self.take(9).await;
            let length = u32::from_be_bytes([0, head[0], head[1], head[2]]);
            let stream = u32::from_be_bytes([head[5], head[6], head[7], head[8]]);
            let (kind, flags, payload) = (head[3], head[4], self.take(length as usize).await);
            match (kind, flags) {
                (DATA | HEADERS | RESET | GOAWAY, _) => {
                    return Frame { kind, flags, stream, payload };
                }
                (SETTINGS, 0) => self.send(frame(SETTINGS, ACK, 0, &[])).await,
                (PING, 0) => self.send(frame(PING, ACK, 0, &payload)).await,
                _ => {}
            }
        }
    }

    /// The stream and the body of the next message.
    pub async fn message(&mut self) -> (u32, Vec<u8>) {
        let mut body = Vec::new();
        loop {
            let frame = self.frame().await;
            match frame.kind {
                DATA => body.extend(frame.payload),
                HEADERS => {}
                _ => panic!("the message was ended by {frame:?}"),
            }
            if frame.flags & END_STREAM != 0 {
                return (frame.stream, body);
            }
        }
    }
}
