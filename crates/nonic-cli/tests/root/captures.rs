//! Captures where it takes root to set the scene.

use crate::hosts::on_two_hosts;

#[test]
fn a_disk_that_fills_leaves_whole_packets_and_a_program_that_goes_on() {
    let text = on_two_hosts(
        1500,
        r#"
        mkdir small
        serve rping -s -C 50 -S 20000 -V -a 10.77.0.2
        unshare --mount sh -ec "
            mount -t tmpfs -o size=100k,mode=777 none small
            $nonic run --pcap small/a.pcapng -- rping -c -C 50 -S 20000 -V -a 10.77.0.2
            tshark -r small/a.pcapng -T fields -e _ws.col.Info -e _ws.malformed"
        wait $!
        "#,
    );
    assert_eq!(text.matches("nonic: ").count(), 1, "{text}");
    assert!(text.contains("has stopped, and the program goes on: No space left on device"), "{text}");
    assert!(
        text.contains("ConnectReply") && text.contains("Write Last") && !text.contains("Malformed"),
        "{text}"
    );
}

/// A socket hides the IP header, so this checks the one that is made up for it against the kernel's.
#[test]
fn a_capture_agrees_with_the_cable() {
    let text = on_two_hosts(
        1500,
        r#"
        fields="-T fields -e ip.src -e ip.id -e ip.ttl -e ip.checksum -e udp.srcport -e infiniband.invariant.crc -e _ws.col.Info"
        sniff -f "udp port 4791" $fields
        serve rping -s -C 3 -S 20000 -a 10.77.0.2
        $nonic run --pcap tmp/near.pcapng -- rping -c -C 3 -S 20000 -a 10.77.0.2 >/dev/null 2>&1
        until grep -qs DisconnectReply packets; do sleep 0.05; done
        tshark -r tmp/near.pcapng $fields 2>/dev/null | grep -E "Read|Write|Send|Connect" | sort -u >own
        echo "$(sort -u packets | comm -13 - own | wc -l) of $(wc -l <own)"
        "#,
    );
    let (differing, all) = text.lines().last().and_then(|line| line.split_once(" of ")).unwrap();
    assert!(differing == "0" && all.parse::<u32>().unwrap() > 120, "{text}");
}
