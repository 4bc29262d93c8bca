//! What the server refuses.

use std::fs;

use super::Server;
use super::http::request;

#[test]
fn it_listens_on_loopback_and_answers_only_its_own_name_and_origin() {
    let server = Server::start();
    let sockets = fs::read_to_string("/proc/net/tcp").unwrap();
    assert!(sockets.contains(&format!(" 0100007F:{:04X} 00000000:0000 0A", server.port)));
    let own = format!("Origin: {}", server.address(""));
    for (headers, status) in [
        (&[own.as_str()][..], 200),
        (
            &["Host: localhost:9000", "Origin: http://localhost:9000"],
            200,
        ),
        (&["Host: [::1]"], 200),
        (&["Host: other.invalid"], 421),
        (&["Host: localhost.other.invalid:80"], 421),
        (&["Host: localhost:80@other.invalid"], 421),
        (&["Origin: http://other.invalid"], 403),
        (&["Origin: http://127.0.0.1:1"], 403),
        (&["Origin: null"], 403),
    ] {
        let reply = request(server.port, "GET /", headers, "");
        assert_eq!(
            (reply.status, reply.body.contains("offload")),
            (status, status == 200),
            "{headers:?}"
        );
        assert!(
            reply
                .head
                .contains("content-security-policy: default-src 'none'; script-src 'self';")
        );
    }
}

#[test]
fn nothing_starts_or_stops_without_the_token_and_no_page_gives_it_away() {
    let (server, other) = (Server::start(), Server::start());
    let others = format!("token={}", other.token);
    for path in ["/start", "/stop"] {
        for form in ["plan=tls-offload", "token=", "token=TOKEN0", &others] {
            assert_eq!(server.post(path, &[], form).status, 403, "{path} {form}");
        }
        assert_eq!(
            server
                .post(path, &["Origin: http://other.invalid"], "token=TOKEN")
                .status,
            403
        );
        assert_eq!(
            server.get(&format!("{path}?token={}", server.token)).status,
            405
        );
    }
    assert_eq!(server.post("/stop", &[], "token=TOKEN").status, 303);
    assert!(server.get("/job").head.contains("location: /plans"));
    for path in ["/", "/plans", "/campaigns/1", "/site.js"] {
        assert!(!format!("{:?}", server.get(path)).contains(&server.token));
    }
}

#[test]
fn bad_requests_get_their_cause_and_stored_text_is_never_served_as_a_page() {
    let server = Server::start();
    for (path, status, cause) in [
        ("/campaigns/9", 404, "has no campaign 9"),
        ("/campaigns/x", 400, "Cannot parse"),
        (
            "/campaigns/2?metric=%3Cb%3E",
            400,
            "&lt;b&gt;`; choose one of",
        ),
        ("/campaigns/2/report.pdf", 404, "html, csv or json"),
        ("/cases/999", 404, "has no case 999"),
        ("/runs/1/facts/7", 404, "no such host"),
        ("/compare?a=lab.db&b=2", 400, "has no campaign `lab.db`"),
        ("/compare?a=1&b=2", 400, "nothing in common"),
        ("/../lab.db", 404, "no such page"),
        ("/?page=4294967295", 200, "No campaign matches"),
        (&format!("/?name={}", "x".repeat(9000)), 414, "8 KiB"),
    ] {
        let reply = server.get(path);
        assert!(
            reply.status == status && reply.body.contains(cause),
            "{path}: {reply:?}"
        );
    }
    assert_eq!(server.post("/start", &[], &"x".repeat(9000)).status, 413);
    let output = server.get("/runs/1/output");
    assert!(
        output.body.starts_with("<script>") && output.head.contains("content-type: text/plain")
    );
    assert!(output.head.contains("nosniff"));
    let csv = server.get("/campaigns/1/report.csv");
    assert!(csv.body.contains("\"'=1+1\"") && csv.head.contains("attachment"));
}
