//! Pods that fail, fall silent or vanish lose their traffic.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use http::{Response, StatusCode};
use socket2::{SockFilter, SockRef};
use tokio::io::AsyncReadExt;

use crate::support::{App, Pod, Revision, Wakegate, full, pause, until};

fn healthy() -> Pod {
    Pod::serving(async |_| Response::new(full("")))
}

fn state(shop: &Revision, address: SocketAddr) -> &str {
    &shop.pods.iter().find(|pod| pod.address == Some(address)).unwrap().state
}

async fn serve(addresses: &[SocketAddr]) -> Wakegate {
    let gate = Wakegate::start(App::endpoints("shop", addresses)).await;
    gate.wait_for("shop", |shop| shop.ready as usize == addresses.len()).await;
    gate
}

/// A pod that answers 500 while the flag is set.
fn failing() -> (Pod, Arc<AtomicBool>) {
    let flag = Arc::new(AtomicBool::new(true));
    let fails = flag.clone();
    let pod = Pod::serving(move |_| {
        let mut response = Response::new(full(""));
        if fails.load(SeqCst) {
            *response.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
        }
        async { response }
    });
    (pod, flag)
}

#[tokio::test]
async fn a_pod_that_answers_500_is_ejected_and_named_until_it_recovers() {
    let ((bad, fails), good) = (failing(), [healthy(), healthy(), healthy()]);
    let gate = serve(&[bad.address, good[0].address, good[1].address, good[2].address]).await;
    for _ in 0..300 {
        gate.get("shop", "/").await;
    }
    assert!(bad.requests() < 15, "{}", bad.requests());
    let shop = gate.wait_for("shop", |shop| state(shop, bad.address) == "ejected").await;
    assert!(shop.warnings.iter().any(|text| text.starts_with(&format!("{bad} is ejected"))));
    let named = [("pod_name", &*bad.to_string())];
    assert_eq!(gate.metric("wakegate_pod_ejected", &named).await, 1.0);

    fails.store(false, SeqCst);
    until("the pod to return", async || {
        gate.get("shop", "/").await.ok();
        gate.revision("shop").await.warnings.is_empty()
    })
    .await;
    assert_eq!(gate.metric("wakegate_pod_ejected", &[]).await, 0.0);
}

#[tokio::test]
async fn pods_that_all_answer_500_all_stay_in() {
    let pods = [failing().0, failing().0];
    let gate = serve(&[pods[0].address, pods[1].address]).await;
    for _ in 0..400 {
        assert_eq!(gate.get("shop", "/").await.status, 500);
    }
    assert!(pods.iter().all(|pod| pod.requests() > 50));
    assert!(gate.revision("shop").await.warnings.is_empty());
}

#[tokio::test]
async fn a_pod_that_hangs_up_costs_no_get_and_is_ejected() {
    let bad = Pod::raw(async |mut stream| _ = stream.read(&mut [0; 4096]).await);
    let good = healthy();
    let gate = serve(&[bad.address, good.address]).await;
    until("the pod to be ejected", async || {
        gate.get("shop", "/").await.ok();
        state(&gate.revision("shop").await, bad.address) == "ejected"
    })
    .await;
}

#[tokio::test]
async fn a_pod_whose_clients_all_give_up_is_ejected() {
    let (silent, good) = (Pod::serving(|_| std::future::pending()), healthy());
    let gate = serve(&[silent.address, good.address]).await;
    until("the pod to be ejected", async || {
        let given_up = (0..8).map(|_| gate.get("shop", "/").spawn()).collect::<Vec<_>>();
        pause(500).await;
        drop(given_up);
        state(&gate.revision("shop").await, silent.address) == "ejected"
    })
    .await;
}

/// A pod that can drop every packet, as one on a dead node does. It is slow to answer `/late`,
/// and never answers `/never`.
struct Vanishing {
    address: SocketAddr,
    listener: TcpListener,
    connections: Arc<Mutex<Vec<TcpStream>>>,
}

impl Vanishing {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let connections = Arc::new(Mutex::new(Vec::new()));
        let (accepting, all) = (listener.try_clone().unwrap(), connections.clone());
        thread::spawn(move || {
            for mut stream in accepting.incoming().flatten() {
                all.lock().unwrap().push(stream.try_clone().unwrap());
                thread::spawn(move || {
                    let mut head = [0; 4096];
                    while let Ok(1..) = stream.read(&mut head) {
                        let head = String::from_utf8_lossy(&head);
                        if head.contains("/late") {
                            thread::sleep(Duration::from_millis(500));
                        }
                        if !head.contains("/never") {
                            _ = stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n");
                        }
                    }
                });
            }
        });
        Self { address: listener.local_addr().unwrap(), listener, connections }
    }

    fn set_vanished(&self, vanished: bool) {
        // This program of one instruction returns 0, which tells the kernel to drop the packet.
        let drop_all = [SockFilter::new(0x06, 0, 0, 0)];
        let connections = self.connections.lock().unwrap();
        for socket in connections.iter().map(SockRef::from).chain([SockRef::from(&self.listener)]) {
            _ = if vanished { socket.attach_filter(&drop_all) } else { socket.detach_filter() };
        }
    }
}

#[tokio::test]
async fn the_gets_of_a_vanished_pod_go_to_another_and_it_returns_once_it_answers() {
    let (gone, good) = (Vanishing::start(), healthy());
    let gate = serve(&[gone.address, good.address]).await;
    for _ in 0..20 {
        gate.get("shop", "/").await.ok();
    }
    gone.set_vanished(true);
    let replies: Vec<_> = (0..20).map(|_| gate.get("shop", "/").spawn()).collect();
    for reply in replies {
        reply.await.ok();
    }
    until("the pod to be out", async || {
        gate.get("shop", "/").await.ok();
        state(&gate.revision("shop").await, gone.address) == "unready"
    })
    .await;
    gone.set_vanished(false);
    gate.wait_for("shop", |shop| shop.ready == 2).await;
}

#[tokio::test]
async fn one_impatient_client_is_enough_to_notice_a_vanished_pod() {
    let gone = Vanishing::start();
    let gate = serve(&[gone.address]).await;
    gate.get("shop", "/").await.ok();
    gone.set_vanished(true);
    let given_up = gate.get("shop", "/").spawn();
    gate.wait_for("shop", |shop| shop.in_flight == 1 || shop.ready == 0).await;
    drop(given_up);
    gate.wait_for("shop", |shop| shop.ready == 0).await;
}

#[tokio::test]
async fn a_slow_pod_stays_in_and_a_post_is_not_sent_again_when_it_vanishes() {
    let pod = Vanishing::start();
    let gate = serve(&[pod.address]).await;
    let order = gate.post("shop", "/never", "").spawn();
    pause(3500).await;
    assert!(!order.is_finished() && !gate.log().contains("acknowledges no packets"));
    pod.set_vanished(true);
    assert_eq!(order.await.status, 502);
    assert_eq!(gate.revision("shop").await.ready, 0);
}

#[tokio::test]
async fn a_pod_that_still_sends_but_receives_nothing_has_vanished() {
    let pod = Vanishing::start();
    let gate = serve(&[pod.address]).await;
    let late = gate.get("shop", "/late").spawn();
    gate.wait_for("shop", |shop| shop.in_flight == 1 || late.is_finished()).await;
    pause(100).await;
    pod.set_vanished(true);
    // The pod goes on repeating this response, since the acknowledgement never reaches it.
    late.await.ok();
    let _unanswered = gate.get("shop", "/").spawn();
    gate.wait_for("shop", |shop| shop.ready == 0).await;
}
