use std::net::Ipv6Addr;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::rules::assert_head_rules;
use super::*;
use crate::proxy::request::grpc;
use crate::telemetry::ClientInfo;

const NAMES: &str = "accept cookie connection connection content-length expect forwarded \
    keep-alive proxy-authorization proxy-connection te trailer upgrade x-forwarded-for \
    x-forwarded-host x-forwarded-prefix x-forwarded-proto x_forwarded_for x-forwarded_host \
    x-real-ip x_real-ip x-forwardedness x-secret";
const ITEMS: &str = "|Upgrade|close|keep-alive|X-Secret|cookie|Host|X-Forwarded-For|Forwarded|TE|\
    trailers|h2c|websocket|100-continue|10.0.0.1|[::1]:80|https|a=b|\"|\\|for=x;by=y|é";

fn header() -> impl Strategy<Value = (&'static str, String)> {
    let items = prop::collection::vec(select(ITEMS.split('|').collect::<Vec<_>>()), 1..4);
    let value = (items, select(&[",", ", ", " ,\t"][..])).prop_map(|(items, gap)| items.join(gap));
    (select(NAMES.split(' ').collect::<Vec<_>>()), value)
}

fn request(version: Version, target: &str, headers: &[(&str, String)]) -> Parts {
    let request = Request::post(target).version(version);
    let request =
        headers.iter().fold(request, |r, (name, value)| r.header(*name, value.as_bytes()));
    request.body(()).unwrap().into_parts().0
}

fn call(timeout: &str) -> Parts {
    let headers = [("content-type", "application/grpc".into()), ("grpc-timeout", timeout.into())];
    request(Version::HTTP_2, "http://shop/a.B/C", &headers)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_mix_of_headers_reaches_the_pod_by_the_rules(
        (version, target, host) in select(&[
            (Version::HTTP_10, "/", None),
            (Version::HTTP_11, "/a%2Fb/../c?d=e", Some("Shop.example:8080")),
            (Version::HTTP_11, "http://shop/a?", Some("overruled")),
            (Version::HTTP_2, "http://[::1]:80/a", None),
        ][..]),
        mut headers in prop::collection::vec(header(), 0..10),
        trusted: bool,
    ) {
        headers.extend(host.map(|host| ("host", host.into())));
        prop_assert!(assert_head_rules(&request(version, target, &headers), trusted));
    }

    #[test]
    fn a_host_is_a_name_or_an_address_with_a_port_and_nothing_else(
        name in prop_oneof![
            "[a-zA-Z0-9_.-]{1,20}",
            any::<Ipv6Addr>().prop_map(|ip| format!("[{ip}]")),
        ],
        port in "(:[0-9]{0,4})?",
        stray in select(&["@", "/", "?", "#", " ", "\\", "\"", "é", "user@"][..]),
        at in 0..3usize,
    ) {
        let with = |hosts: &[String]| {
            let lines: Vec<_> = hosts.iter().map(|host| ("host", host.clone())).collect();
            request(Version::HTTP_11, "/", &lines)
        };
        let host = format!("{name}{port}");
        let client = ClientInfo { peer: Ipv6Addr::LOCALHOST.into(), tls: false, trusted: false };
        let forwarding = Forwarding::new(client);
        let head = RequestHead::check(with(std::slice::from_ref(&host)), &forwarding).unwrap();
        prop_assert_eq!(&*head.host.name, &name);
        prop_assert!(!assert_head_rules(&with(&[host.clone(), host]), false));
        let mut pieces = vec![&*name, &*port];
        pieces.insert(at, stray);
        prop_assert!(!assert_head_rules(&with(&[pieces.concat()]), false));
    }

    #[test]
    fn a_grpc_timeout_is_read_in_its_unit(
        amount in "[0-9]{1,8}",
        (unit, nanos) in select(&[
            ("n", 1.0), ("u", 1e3), ("m", 1e6), ("S", 1e9), ("M", 6e10), ("H", 3.6e12),
        ][..]),
    ) {
        let wanted = Duration::from_nanos(nanos as u64) * amount.parse().unwrap();
        prop_assert_eq!(grpc::timeout(&call(&format!("{amount}{unit}"))), Some(wanted));
        for wrong in [&amount, unit, &format!("-{amount}{unit}"), &format!("{amount}{unit}s")] {
            prop_assert_eq!(grpc::timeout(&call(wrong)), None);
        }
    }

    #[test]
    fn a_rewritten_grpc_timeout_fits_and_is_never_longer(nanos: u64, shift in 0..64u32) {
        let left = Duration::from_nanos(nanos >> shift);
        let mut call = call("1H");
        grpc::set_timeout(&mut call.headers, left);
        prop_assert!(call.headers["grpc-timeout"].len() <= 9);
        let written = grpc::timeout(&call).unwrap();
        prop_assert!(written <= left && left - written <= left / 100_000);
    }
}
