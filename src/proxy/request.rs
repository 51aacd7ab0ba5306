//! A request's arrival: it is checked and routed, and then becomes a [`Call`].

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::{Either, LocalBoxFuture, Ready, ready};
use http::{Request, Response};
use hyper::body::Body;

use super::call::Call;
use super::client::Client;
use super::failure::{Asker, Failure};
use super::head::Head;
use super::reply::Reply;
use super::upload::Upload;
use crate::route::Miss;
use crate::telemetry::{RequestEnd, RequestTelemetry};
use crate::upstream::Inbound;

type Answer = Either<Ready<Response<Reply>>, LocalBoxFuture<'static, Response<Reply>>>;

/// Dropping the future cancels the request. `fault` is what its connection found wrong with it.
pub(super) fn answer(
    client: &Rc<Client>,
    request: Request<Inbound>,
    fault: Option<&'static str>,
) -> Answer {
    let (mut parts, body) = request.into_parts();
    let note = RequestTelemetry::begin(|| client.origin.caller(), Some(&mut parts));
    let asker = Asker::of(&parts);
    let upload = Upload::new(body, &parts.headers);
    let checked = match fault {
        Some(why) => Err(Failure::Malformed(why)),
        None => Head::check(parts, &client.origin),
    };
    let mut call = match checked.and_then(|head| route(client, head, upload)) {
        Ok(call) => call,
        Err(failure) => {
            let response = failure.to_response(asker);
            unrouted(client, failure, &response, note);
            return Either::Left(ready(response));
        }
    };
    call.exchange.visit.note = note;
    Either::Right(call.run(asker))
}

/// Counts a request that fails before it belongs to an App.
pub(super) fn unrouted(
    client: &Client,
    failure: Failure,
    answer: &Response<Reply>,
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
    client: &Rc<Client>,
    mut head: Head,
    upload: Option<Upload>,
) -> Result<Box<Call>, Failure> {
    let routes = client.routes().load();
    let parts = &head.parts;
    let path = if parts.uri.path() == "*" { "/" } else { parts.uri.path() };
    let found = routes.find(&head.site.name, path, &parts.method, &parts.headers);
    let found = found.map_err(|miss| match miss {
        Miss::NoRoute => Failure::NoRoute,
        Miss::Ambiguous => Failure::Malformed("the path can be read in more than one way"),
    })?;
    let (destination, rest) = (found.target.clone(), found.rest.len());
    let bond = destination.bond(&parts.headers, client.origin.tls);
    let choice = client.choose(&destination, bond.as_ref().map(|bond| bond.affinity));
    let choice = choice.ok_or(Failure::NoRoute)?;

    head.is_stamped = client.origin.screen(&head.site, &mut head.parts.headers);
    if destination.strip_prefix {
        head.strip_prefix(rest)?;
    }
    Ok(Call::new(client, head, destination, choice, bond, upload))
}
