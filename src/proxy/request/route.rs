//! A request's arrival: it is checked and routed, and then becomes a [`Call`].

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::{Either, LocalBoxFuture, Ready, ready};
use http::{Request, Response};
use hyper::body::Body;

use super::context::DownstreamConnection;
use super::failure::{Failure, ResponseFormat};
use super::head::RequestHead;
use super::replay_body::ReplayBody;
use super::response::ResponseBody;
use super::retry::ProxyRequest;
use crate::route::NoMatch;
use crate::telemetry::{RequestEnd, RequestTelemetry};
use crate::upstream::IncomingBody;

type Answer =
    Either<Ready<Response<ResponseBody>>, LocalBoxFuture<'static, Response<ResponseBody>>>;

/// Dropping the future cancels the request. `fault` is what its connection found wrong with it.
pub(crate) fn answer(
    client: &Rc<DownstreamConnection>,
    request: Request<IncomingBody>,
    fault: Option<&'static str>,
) -> Answer {
    let (mut parts, body) = request.into_parts();
    let note = RequestTelemetry::begin(|| client.origin.caller(), Some(&mut parts));
    let format = ResponseFormat::of(&parts);
    let upload = ReplayBody::new(body, &parts.headers);
    let checked = match fault {
        Some(why) => Err(Failure::Malformed(why)),
        None => RequestHead::check(parts, &client.origin),
    };
    let mut call = match checked.and_then(|head| route(client, head, upload)) {
        Ok(call) => call,
        Err(failure) => {
            let response = failure.to_response(format);
            unrouted(client, failure, &response, note);
            return Either::Left(ready(response));
        }
    };
    call.exchange.guard.note = note;
    Either::Right(call.run(format))
}

/// Counts a request that fails before it belongs to an App.
pub(crate) fn unrouted(
    client: &DownstreamConnection,
    failure: Failure,
    answer: &Response<ResponseBody>,
    note: Option<Box<RequestTelemetry>>,
) {
    client.worker.shared.unrouted.fetch_add(1, Relaxed);
    if let Some(note) = note {
        note.end(&RequestEnd {
            outcome: if failure == Failure::NoRoute {
                "no_route"
            } else {
                failure.outcome().label()
            },
            status: Some(answer.status()),
            bytes: answer.body().size_hint().lower(),
            ..RequestEnd::default()
        });
    }
}

fn route(
    client: &Rc<DownstreamConnection>,
    mut head: RequestHead,
    upload: Option<ReplayBody>,
) -> Result<Box<ProxyRequest>, Failure> {
    let routes = client.routes().load();
    let parts = &head.parts;
    let path = if parts.uri.path() == "*" { "/" } else { parts.uri.path() };
    let found = routes.find(&head.site.name, path, &parts.method, &parts.headers);
    let found = found.map_err(|no_match| match no_match {
        NoMatch::NoRoute => Failure::NoRoute,
        NoMatch::Ambiguous => Failure::Malformed("the path can be read in more than one way"),
    })?;
    let (destination, rest) = (found.target.clone(), found.rest.len());
    let sticky_key = destination.sticky_key(&parts.headers, client.origin.tls);
    let selection =
        client.choose(&destination, sticky_key.as_ref().map(|sticky_key| sticky_key.affinity));
    let selection = selection.ok_or(Failure::NoRoute)?;

    head.has_forwarded_headers = client.origin.sanitize(&head.site, &mut head.parts.headers);
    if destination.strip_prefix {
        head.strip_prefix(rest)?;
    }
    Ok(ProxyRequest::new(client, head, destination, selection, sticky_key, upload))
}
