//! Finds out whether an app listens, behind a mesh whose proxy accepts every connection.

use std::net::IpAddr;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::timeout;

use super::interval::ProbeInterval;
use crate::upstream::probe::{Probe, ProbeError, hangs_up};

/// A TCP proxy closes the connection within this time if the app has refused it.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// Repeats an HTTP `probe` until a response comes from the app, and not from the mesh's proxy.
pub async fn until_reached(ip: IpAddr, probe: &Probe) {
    let mut interval = ProbeInterval::new();
    while !reaches(ip, probe).await {
        interval.pause().await;
    }
}

async fn reaches(ip: IpAddr, probe: &Probe) -> bool {
    match probe.clone().check(ip).await {
        Err(ProbeError::Status(status)) => !matches!(status.as_u16(), 502..=504),
        Err(ProbeError::Connect(..) | ProbeError::Tls(_)) => false,
        // The cause may be the proxy, the network, or an app that does not speak HTTP, such as a
        // database.
        Err(ProbeError::Broken(_) | ProbeError::TimedOut(_)) => stays_open(ip, probe.port).await,
        _ => true,
    }
}

async fn stays_open(ip: IpAddr, port: u16) -> bool {
    let Ok(Ok(mut stream)) = timeout(CLOSE_TIMEOUT, TcpStream::connect((ip, port))).await else {
        return false;
    };
    !hangs_up(&mut stream, CLOSE_TIMEOUT).await
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;
    use crate::upstream::probe::{Check, HttpGet};

    /// Probes a server that responds to anything with `answer`, or that closes the connection at
    /// once.
    async fn is_reached(answer: Option<&'static str>) -> bool {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                if let Some(answer) = answer
                    && stream.read(&mut [0; 1024]).await.is_ok()
                {
                    let _ = stream.write_all(answer.as_bytes()).await;
                }
            }
        });
        let (port, timeout) = (address.port(), Duration::from_secs(60));
        reaches(address.ip(), &Probe { port, timeout, check: Check::Http(HttpGet::default()) })
            .await
    }

    #[tokio::test]
    async fn a_proxys_refusal_is_told_from_any_answer_of_an_app() {
        assert!(!is_reached(Some("HTTP/1.1 502 Bad Gateway\r\ncontent-length: 0\r\n\r\n")).await);
        assert!(!is_reached(Some("HTTP/1.1 503 Unavailable\r\ncontent-length: 0\r\n\r\n")).await);
        assert!(!is_reached(None).await);
        assert!(is_reached(Some("HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")).await);
        assert!(is_reached(Some("-ERR this is not a web server\r\n")).await);
    }

    #[tokio::test]
    async fn a_connection_that_never_comes_about_reaches_nothing() {
        // With its queue full, a listener drops packets as a pod's network does before it is up.
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let listener = socket.listen(1).unwrap();
        let address = listener.local_addr().unwrap();
        let (mut queued, limit) = (Vec::new(), Duration::from_millis(200));
        while let Ok(stream) = std::net::TcpStream::connect_timeout(&address, limit) {
            queued.push(stream);
        }
        let check = Check::Http(HttpGet::default());
        assert!(
            !reaches(address.ip(), &Probe { port: address.port(), timeout: limit, check }).await
        );
    }
}
