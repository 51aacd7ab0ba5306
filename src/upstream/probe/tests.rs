use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Request, Response, Version};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::net::{TcpListener, TcpSocket};
use tokio_rustls::TlsAcceptor;

use super::*;

const LOCAL: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

/// Answers `/status/N` with N, `/to?LOCATION` with a redirect, and health checks by their service.
async fn respond(
    request: Request<Incoming>,
) -> Result<Response<impl Body<Data = Bytes, Error = Infallible>>, Infallible> {
    let (head, body) = request.into_parts();
    let received = body.collect().await.unwrap().to_bytes();
    let passes_if = |good| Response::builder().status(if good { 200 } else { 500 });
    let (mut message, mut trailers) = (Bytes::new(), HeaderMap::new());
    let response = match head.uri.path() {
        "/to" | "/status/to" => {
            Response::builder().status(302).header("location", head.uri.query().unwrap())
        }
        "/loop" => Response::builder().status(307).header("location", "/loop"),
        "/h2" => passes_if(head.version == Version::HTTP_2),
        "/headers" => passes_if(
            head.headers["host"] == "shop.example"
                && head.headers["x-token"] == "7"
                && head.headers["user-agent"] == client::USER_AGENT
                && !head.headers.contains_key("accept"),
        ),
        grpc::CHECK_PATH => {
            let (status, code) = match &received[..] {
                b"\0\0\0\0\0" | b"\0\0\0\0\x04\x0a\x02up" => (1, "0"),
                b"\0\0\0\0\x06\x0a\x04down" => (2, "0"),
                _ => (1, "5"),
            };
            message = vec![0, 0, 0, 0, 2, 8, status].into();
            trailers.insert("grpc-status", code.parse().unwrap());
            Response::builder()
        }
        path => Response::builder().status(path.strip_prefix("/status/").unwrap()),
    };
    let trailers = std::future::ready(Some(Ok(trailers)));
    Ok(response.body(Full::new(message).with_trailers(trailers)).unwrap())
}

async fn serve(tls: Option<TlsAcceptor>) -> u16 {
    let listener = TcpListener::bind((LOCAL, 0)).await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        let builder = auto::Builder::new(TokioExecutor::new());
        while let Ok((stream, _)) = listener.accept().await {
            let service = service_fn(respond);
            let _ = match &tls {
                Some(tls) => {
                    let stream = tls.accept(stream).await.unwrap();
                    builder.serve_connection(TokioIo::new(stream), service).await
                }
                None => builder.serve_connection(TokioIo::new(stream), service).await,
            };
        }
    });
    port
}

async fn run(port: u16, check: Check) -> Result<(), ProbeError> {
    Probe { port, timeout: Duration::from_secs(60), check }.check(LOCAL).await
}

fn get(path: &str) -> HttpGet {
    HttpGet { path: path.into(), ..HttpGet::default() }
}

#[tokio::test]
async fn tcp_needs_a_listener() {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind((LOCAL, 0).into()).unwrap();
    let port = socket.local_addr().unwrap().port();
    assert!(matches!(
        run(port, Check::Tcp { stays_open: Duration::ZERO }).await,
        Err(ProbeError::Connect(..))
    ));
    let _listener = socket.listen(1).unwrap();
    run(port, Check::Tcp { stays_open: Duration::ZERO }).await.unwrap();
}

#[tokio::test]
async fn http_passes_from_200_to_399() {
    let port = serve(None).await;
    for (status, passes) in [(200, true), (204, true), (399, true), (400, false), (503, false)] {
        let result = run(port, Check::Http(get(&format!("status/{status}?a b")))).await;
        assert_eq!(result.is_ok(), passes, "{status}: {result:?}");
    }
}

#[tokio::test]
async fn an_untidy_target_and_an_untidy_response_pass() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let listener = TcpListener::bind((LOCAL, 0)).await.unwrap();
    let probe = run(listener.local_addr().unwrap().port(), Check::Http(get("/up?job=\"a\"")));
    let pod = async {
        let (mut stream, mut line) = (listener.accept().await.unwrap().0, [0; 20]);
        stream.read_exact(&mut line).await.unwrap();
        assert_eq!(&line, b"GET /up?job=%22a%22 ");
        let lines = "x : a\n b\nno colon\n".repeat(200);
        stream.write_all(format!("HTTP/1.1 204\n{lines}\n").as_bytes()).await.unwrap();
        stream
    };
    tokio::join!(probe, pod).0.unwrap();
}

#[tokio::test]
async fn redirects_are_followed_only_within_the_pod() {
    let port = serve(None).await;
    let other = serve(None).await;
    for path in [
        "/to?/status/503".to_owned(),
        "/status/to?503".to_owned(),
        format!("/to?//127.0.0.1:{port}/status/503"),
        format!("/to?http://127.0.0.1:{other}/status/503"),
    ] {
        let result = run(port, Check::Http(get(&path))).await;
        assert!(matches!(result, Err(ProbeError::Status(s)) if s == 503), "{path}: {result:?}");
    }
    // Had either been followed, it would have failed.
    for host in ["localhost", "127.0.0.2"] {
        run(port, Check::Http(get(&format!("/to?http://{host}:{other}/status/503"))))
            .await
            .unwrap();
    }
    assert!(matches!(run(port, Check::Http(get("/loop"))).await, Err(ProbeError::Redirects)));
}

#[tokio::test]
async fn headers_are_sent_and_host_does_not_steer() {
    let headers = [("Host", "shop.example"), ("X-Token", "7"), ("Accept", "")];
    let headers = headers.map(|(name, value)| (name.into(), value.into())).into();
    run(serve(None).await, Check::Http(HttpGet { headers, ..get("/headers") })).await.unwrap();
}

#[tokio::test]
async fn h2c_is_spoken_when_asked_for() {
    let port = serve(None).await;
    run(port, Check::Http(HttpGet { h2c: true, ..get("/h2") })).await.unwrap();
    assert!(run(port, Check::Http(get("/h2"))).await.is_err());
}

#[tokio::test]
async fn https_takes_any_certificate() {
    let made = rcgen::generate_simple_self_signed(["elsewhere.example".into()]).unwrap();
    let key = made.signing_key.serialize_der().try_into().unwrap();
    let config = rustls::ServerConfig::builder_with_provider(crate::tls::tls_provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.der().clone()], key)
        .unwrap();
    let port = serve(Some(Arc::new(config).into())).await;
    run(port, Check::Http(HttpGet { https: true, ..get("/status/200") })).await.unwrap();
}

#[tokio::test]
async fn grpc_passes_only_on_serving() {
    let port = serve(None).await;
    for (service, passes) in [("", true), ("up", true), ("down", false), ("unknown", false)] {
        let result = run(port, Check::Grpc { service: service.into() }).await;
        assert_eq!(result.is_ok(), passes, "{service}: {result:?}");
    }
    assert_eq!(grpc::request(&"s".repeat(300))[..8], [0, 0, 0, 1, 47, 0x0a, 0xac, 0x02]);
}

#[tokio::test]
async fn a_silent_pod_times_out() {
    let listener = TcpListener::bind((LOCAL, 0)).await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let mut probe =
        Probe { port, timeout: Duration::from_millis(50), check: Check::Http(get("/")) };
    assert!(matches!(probe.check(LOCAL).await, Err(ProbeError::TimedOut(_))));
}
