//! A request that was held arrives as it was sent, and so does its answer.

use bytes::Bytes;
use http::Response;
use http_body_util::BodyExt;
use hyper::body::Frame;

use super::hold;
use crate::support::{App, Pod, Wakegate, channel, full, within_deadline};

#[tokio::test]
async fn a_held_request_and_its_response_pass_unchanged() {
    const TARGET: &str = "/a%2Fb/c%20d?x=1&x=%zz&y";
    // Beyond what is read ahead, so that it comes partly from memory and partly from the socket.
    let payload: Bytes = (0..1_000_000u32).map(|n| (n % 251) as u8).collect();
    for (h2c_client, protocol) in [(false, "http1"), (false, "h2c"), (true, "http1"), (true, "h2c")]
    {
        let pod = Pod::closed();
        let app = App::endpoints("shop", [&pod]).revision("protocol", protocol);
        let gate = Wakegate::start(app.set("hold.maxBodyBytes", "100k")).await;
        let call = gate.post("shop", TARGET, payload.clone()).method("PATCH");
        let call = call.header("x-twice", "a").header("x-twice", "b, c");
        let reply = hold(&gate, if h2c_client { call.h2c() } else { call }).await;
        pod.listen();

        let mut exchange = pod.next().await;
        assert!(exchange.body().await == payload, "the request's body was changed");
        let request = &exchange.request;
        assert_eq!(request.method(), "PATCH");
        assert_eq!(request.uri().path_and_query().unwrap(), TARGET);
        assert_eq!(Vec::from_iter(request.headers().get_all("x-twice")), ["a", "b, c"]);
        let hosts =
            request.headers().get_all("host").into_iter().map(|host| host.to_str().unwrap());
        assert_eq!(Vec::from_iter(hosts.chain(request.uri().host())), ["shop.localhost"]);
        assert!(!request.headers().contains_key("accept-encoding"));

        let response = Response::builder().status(418).header("content-encoding", "gzip");
        let response = response.header("set-cookie", "a=1").header("set-cookie", "b=2");
        exchange.respond(response.body(full(payload.clone())).unwrap());
        let reply = reply.await;
        assert_eq!((reply.status.as_u16(), reply.header("content-encoding")), (418, "gzip"));
        assert_eq!(Vec::from_iter(reply.headers.get_all("set-cookie")), ["a=1", "b=2"]);
        assert!(reply.body == payload, "the answer's body was changed");
    }
}

#[tokio::test]
async fn once_released_both_bodies_stream() {
    for h2c in [false, true] {
        let gate = Wakegate::start(App::sample("shop", &["--start-delay", "200ms"])).await;
        let (frames, body) = channel();
        let say = |word| frames.send(Frame::data(Bytes::from(word))).unwrap();
        say("a");
        let call = gate.get("shop", "/echo").method("POST").stream(body);
        let mut answer = if h2c { call.h2c() } else { call }.open().await.unwrap().into_body();
        for (heard, next) in [("a", "b"), ("b", "c"), ("c", "d")] {
            let frame = within_deadline("an echo", answer.frame()).await.unwrap().unwrap();
            assert_eq!(frame.into_data().unwrap(), heard);
            say(next);
        }
    }
}
