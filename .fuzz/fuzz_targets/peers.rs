//! No lines from another replica make a leader or a member panic, or say what cannot be read.
#![no_main]

use std::time::{Duration, Instant};

use wakegate::shares::{Down, Key, Name, Replica, Report, MemberStatus, Up};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut now = Instant::now();
    let (first, second): (Name, Name) = ("a".into(), "b".into());
    let roll = [&first, &second].map(|name| MemberStatus { name: name.clone(), ready: true });
    let (mut leader, mut member) = (Replica::new(first.clone()), Replica::new(second.clone()));
    leader.lead(now, 1, &roll);
    let term = leader.term().unwrap();
    leader.connect(term, &second);
    member.learn(1);
    let session = member.answer(now, 1, &first).unwrap();
    let key = Key("k".into());

    for line in text.lines() {
        now += Duration::from_millis(300);
        if let Ok(message) = serde_json::from_str(line) {
            leader.hear_from(now, term, &second, message);
        }
        if let Ok(message) = serde_json::from_str(line) {
            member.hear(now, session, message);
        }
        for replica in [&mut leader, &mut member] {
            replica.tick(now);
            replica.terms(now, &key);
            replica.post(now, &key, Report { limit: 2, ..Report::default() });
        }
        let (down, up) = (leader.say_to(term, &second), member.say(session));
        serde_json::from_value::<Option<Vec<Down>>>(serde_json::json!(down)).unwrap();
        serde_json::from_value::<Option<Vec<Up>>>(serde_json::json!(up)).unwrap();
    }
});
