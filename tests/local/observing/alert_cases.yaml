# For `promtool test rules`. One sample a minute; a and b are two replicas.
rule_files: [../../../deploy/helm/wakegate/files/alerts.yaml]
tests:
  - name: a revision that wants pods and has none, but not one that sleeps or that any replica sees ready
    interval: 1m
    input_series:
      - {series: 'wakegate_pods_desired{instance="a",namespace="n",app="shop",revision="v1"}', values: 1x30}
      - {series: 'wakegate_pods_desired{instance="b",namespace="n",app="shop",revision="v1"}', values: 1x30}
      - {series: 'wakegate_pods_ready{instance="a",namespace="n",app="shop",revision="v1"}', values: 0x20 1x9}
      - {series: 'wakegate_pods_desired{instance="a",namespace="n",app="idle",revision="v1"}', values: 0x30}
      - {series: 'wakegate_pods_ready{instance="a",namespace="n",app="idle",revision="v1"}', values: 0x30}
      - {series: 'wakegate_pods_desired{instance="a",namespace="n",app="fine",revision="v1"}', values: 1x30}
      - {series: 'wakegate_pods_ready{instance="a",namespace="n",app="fine",revision="v1"}', values: 0x30}
      - {series: 'wakegate_pods_ready{instance="b",namespace="n",app="fine",revision="v1"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 9m, alertname: WakegateRevisionNotReady}
      - eval_time: 11m
        alertname: WakegateRevisionNotReady
        exp_alerts:
          - exp_labels: {severity: warning, namespace: n, app: shop, revision: v1}
            exp_annotations:
              summary: "n/shop has had no ready pod for 10 minutes"
              description: "Revision v1 wants pods. `kubectl get wgapp` gives the reason."
      - {eval_time: 25m, alertname: WakegateRevisionNotReady}

  - name: the very first lost request, but not a cancelled one
    interval: 1m
    input_series:
      - {series: 'wakegate_requests_total{instance="a",namespace="n",app="shop",revision="v1",outcome="hold_timeout"}', values: _x15 1x30}
      - {series: 'wakegate_requests_total{instance="a",namespace="n",app="shop",revision="v1",outcome="cancelled"}', values: 0+5x45}
      - {series: 'wakegate_pods_desired{instance="a",namespace="n",app="shop",revision="v1"}', values: 1x45}
    alert_rule_test:
      - {eval_time: 14m, alertname: WakegateHeldRequestsLost}
      - eval_time: 16m
        alertname: WakegateHeldRequestsLost
        exp_alerts:
          - exp_labels: {severity: warning, namespace: n, app: shop, revision: v1, outcome: hold_timeout}
            exp_annotations:
              summary: "Requests for n/shop found no pod"
              description: "They ended as hold_timeout. Mend the start, or raise maxScale or the hold limits."
      - {eval_time: 30m, alertname: WakegateHeldRequestsLost}

  - name: a request lost before a new replica's first scrape, but not one from before a new Prometheus
    interval: 1m
    input_series:
      - {series: 'wakegate_requests_total{instance="a",namespace="n",app="shop",revision="v1",outcome="queue_full"}', values: 1x20}
      - {series: 'wakegate_pods_desired{instance="a",namespace="n",app="shop",revision="v1"}', values: 1x20}
      - {series: 'wakegate_revision_age_seconds{instance="a",namespace="n",app="shop",revision="v1"}', values: 20+60x20}
      - {series: 'wakegate_requests_total{instance="b",namespace="n",app="old",revision="v1",outcome="queue_full"}', values: 7x20}
      - {series: 'wakegate_pods_desired{instance="b",namespace="n",app="old",revision="v1"}', values: 1x20}
      - {series: 'wakegate_revision_age_seconds{instance="b",namespace="n",app="old",revision="v1"}', values: 9000+60x20}
    alert_rule_test:
      - eval_time: 1m
        alertname: WakegateHeldRequestsLost
        exp_alerts: &queue_full
          - exp_labels: {severity: warning, namespace: n, app: shop, revision: v1, outcome: queue_full}
            exp_annotations:
              summary: "Requests for n/shop found no pod"
              description: "They ended as queue_full. Mend the start, or raise maxScale or the hold limits."
      - {eval_time: 15m, alertname: WakegateHeldRequestsLost}

  - name: as many lost after a restart as before it, the first of them during a failed scrape
    interval: 1m
    input_series:
      - {series: 'wakegate_requests_total{instance="a",namespace="n",app="shop",revision="v1",outcome="queue_full"}', values: 1x14 stale _x4 1x9}
      - {series: 'wakegate_pods_desired{instance="a",namespace="n",app="shop",revision="v1"}', values: 1x18 stale 1x9}
    alert_rule_test:
      - {eval_time: 18m, alertname: WakegateHeldRequestsLost}
      - {eval_time: 21m, alertname: WakegateHeldRequestsLost, exp_alerts: *queue_full}

  - name: a later lost request
    interval: 1m
    input_series:
      - {series: 'wakegate_requests_total{instance="a",namespace="n",app="shop",revision="v1",outcome="queue_full"}', values: 3x20 4x20}
    alert_rule_test:
      - {eval_time: 19m, alertname: WakegateHeldRequestsLost}
      - eval_time: 22m
        alertname: WakegateHeldRequestsLost
        exp_alerts:
          - exp_labels: {severity: warning, namespace: n, app: shop, revision: v1, outcome: queue_full}
            exp_annotations:
              summary: "Requests for n/shop found no pod"
              description: "They ended as queue_full. Mend the start, or raise maxScale or the hold limits."
      - {eval_time: 35m, alertname: WakegateHeldRequestsLost}

  - name: a lasting queue, summed over replicas, but not a wake
    interval: 1m
    input_series:
      - {series: 'wakegate_requests_held{instance="a",namespace="n",app="shop",revision="v1"}', values: 3x20}
      - {series: 'wakegate_requests_held{instance="b",namespace="n",app="shop",revision="v1"}', values: 4x20}
      - {series: 'wakegate_pods_ready{instance="a",namespace="n",app="shop",revision="v1"}', values: 2x20}
      - {series: 'wakegate_pods_ready{instance="b",namespace="n",app="shop",revision="v1"}', values: 2x20}
      - {series: 'wakegate_requests_held{instance="a",namespace="n",app="cold",revision="v1"}', values: 9x20}
      - {series: 'wakegate_pods_ready{instance="a",namespace="n",app="cold",revision="v1"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: WakegateRequestsQueueing}
      - eval_time: 11m
        alertname: WakegateRequestsQueueing
        exp_alerts:
          - exp_labels: {severity: warning, namespace: n, app: shop, revision: v1}
            exp_annotations:
              summary: "n/shop has too few pods for its load"
              description: "7 requests wait although pods are ready. Raise maxScale or concurrencyLimit."

  - name: one request in ten fails at its pod, but not one in a hundred
    interval: 1m
    input_series:
      - {series: 'wakegate_requests_total{instance="a",namespace="n",app="shop",revision="v1",outcome="pod_failed"}', values: 0+10x20}
      - {series: 'wakegate_requests_total{instance="b",namespace="n",app="shop",revision="v1",outcome="2xx"}', values: 0+90x20}
      - {series: 'wakegate_requests_total{instance="a",namespace="n",app="fine",revision="v1",outcome="pod_failed"}', values: 0+1x20}
      - {series: 'wakegate_requests_total{instance="a",namespace="n",app="fine",revision="v1",outcome="5xx"}', values: 0+99x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: WakegatePodsFailingRequests}
      - eval_time: 15m
        alertname: WakegatePodsFailingRequests
        exp_alerts:
          - exp_labels: {severity: warning, namespace: n, app: shop, revision: v1}
            exp_annotations:
              summary: "Pods of n/shop break off or do not answer"
              description: "This befalls 10% of requests. wakegate's log names the pods."

  - name: writes that go on failing, but not one failure or conflicts
    interval: 1m
    input_series:
      - {series: 'wakegate_scale_writes_total{instance="a",namespace="n",app="shop",revision="v1",result="refused"}', values: 0+2x20}
      - {series: 'wakegate_scale_writes_total{instance="a",namespace="n",app="once",revision="v1",result="unanswered"}', values: 0 0 1x18}
      - {series: 'wakegate_scale_writes_total{instance="a",namespace="n",app="busy",revision="v1",result="conflict"}', values: 0+9x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: WakegateScaleWritesFailing}
      - eval_time: 8m
        alertname: WakegateScaleWritesFailing
        exp_alerts:
          - exp_labels: {severity: critical, namespace: n, app: shop, revision: v1}
            exp_annotations:
              summary: "wakegate cannot scale n/shop"
              description: "The API server refuses its writes or does not answer. The revision's warnings say which."

  - name: a wrong victim
    interval: 1m
    input_series:
      - {series: 'wakegate_wrong_victims_total{instance="a",namespace="n",app="shop",revision="v1"}', values: 0x5 1x50}
    alert_rule_test:
      - {eval_time: 5m, alertname: WakegateWrongPodRemoved}
      - eval_time: 7m
        alertname: WakegateWrongPodRemoved
        exp_alerts:
          - exp_labels: {severity: warning, namespace: n, app: shop, revision: v1}
            exp_annotations:
              summary: "A scale-down of n/shop removed a pod that was not drained"
              description: "Its requests may have been cut. Look for something else that sets pod-deletion-cost."
      - {eval_time: 45m, alertname: WakegateWrongPodRemoved}

  - name: problems, which every replica reports, count once
    interval: 1m
    input_series:
      - {series: 'wakegate_problems{instance="a"}', values: 2x20}
      - {series: 'wakegate_problems{instance="b"}', values: 2x20}
    alert_rule_test:
      - {eval_time: 14m, alertname: WakegateAppsRefused}
      - eval_time: 16m
        alertname: WakegateAppsRefused
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "wakegate refuses some Apps or certificates"
              description: "The status page lists 2. The last good version of each goes on serving."

  - name: the last replica goes, but not the first
    interval: 1m
    input_series:
      - {series: 'wakegate_build_info{instance="a"}', values: 1x5 stale}
      - {series: 'wakegate_build_info{instance="b"}', values: 1x10 stale}
    alert_rule_test:
      - {eval_time: 10m, alertname: WakegateDown}
      - {eval_time: 12m, alertname: WakegateDown}
      - eval_time: 14m
        alertname: WakegateDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No wakegate replica can be scraped"
              description: "If none is running, its Apps get no traffic and nothing wakes them."

  - name: a replica without a leader, but not a handover
    interval: 1m
    input_series:
      - {series: 'wakegate_leader_heard{instance="a"}', values: 1 0x9}
      - {series: 'wakegate_leader_heard{instance="b"}', values: 1 1 1 1 0 1x5}
    alert_rule_test:
      - {eval_time: 2m, alertname: WakegateNoLeader}
      - eval_time: 4m
        alertname: WakegateNoLeader
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: "The replica at a hears no leader"
              description: "Its load does not count towards scaling. Check the Lease and the peer port."

  - name: a replica that the leader does not hear
    interval: 1m
    input_series:
      - {series: 'wakegate_replicas_unheard{instance="a"}', values: 1x9}
      - {series: 'wakegate_replicas_unheard{instance="b"}', values: 0x9}
    alert_rule_test:
      - {eval_time: 4m, alertname: WakegateReplicaUnheard}
      - eval_time: 6m
        alertname: WakegateReplicaUnheard
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "The leader does not hear every replica"
              description: "Nothing scales down meanwhile. The leader's status page names them."

  - name: wakegate's descriptors, but not another program's
    interval: 1m
    input_series:
      - {series: 'wakegate_build_info{instance="a"}', values: 1x20}
      - {series: 'process_open_fds{instance="a"}', values: 50x9 65x10}
      - {series: 'process_max_fds{instance="a"}', values: 100x20}
      - {series: 'process_open_fds{instance="other"}', values: 99x20}
      - {series: 'process_max_fds{instance="other"}', values: 100x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: WakegateOutOfFileDescriptors}
      - eval_time: 16m
        alertname: WakegateOutOfFileDescriptors
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "The replica at a is running out of file descriptors"
              description: "Clients may use two thirds of them. Add replicas, or raise the limit on open files."

  - name: a panic in a connection, but not an old one
    interval: 1m
    input_series:
      - {series: 'wakegate_connection_panics_total{instance="a"}', values: 0x5 1x50}
      - {series: 'wakegate_connection_panics_total{instance="b"}', values: 2x3 stale 2x50}
    alert_rule_test:
      - {eval_time: 5m, alertname: WakegateConnectionPanicked}
      - eval_time: 7m
        alertname: WakegateConnectionPanicked
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "A bug in the replica at a ended a connection"
              description: "Other connections go on. Please report the lines of its log that say `panicked`."
      - {eval_time: 45m, alertname: WakegateConnectionPanicked}

  - name: lines that go on being dropped
    interval: 1m
    input_series:
      - {series: 'wakegate_access_log_dropped_total{instance="a"}', values: 0+9x20}
      - {series: 'wakegate_access_log_dropped_total{instance="b"}', values: 7x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: WakegateAccessLogDropping}
      - eval_time: 12m
        alertname: WakegateAccessLogDropping
        exp_alerts:
          - exp_labels: {severity: info, instance: a}
            exp_annotations:
              summary: "The replica at a drops lines of its access log"
              description: "Whatever reads its standard output is too slow. Traffic is not affected."

  - name: half of the spans are lost, but not none of none
    interval: 1m
    input_series:
      - {series: 'wakegate_spans_total{instance="a"}', values: 0+10x20}
      - {series: 'wakegate_spans_exported_total{instance="a"}', values: 0+5x20}
      - {series: 'wakegate_spans_total{instance="b"}', values: 0x20}
      - {series: 'wakegate_spans_exported_total{instance="b"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: WakegateSpansLost}
      - eval_time: 12m
        alertname: WakegateSpansLost
        exp_alerts:
          - exp_labels: {severity: info, instance: a}
            exp_annotations:
              summary: "The replica at a loses spans"
              description: "The collector is slow or out of reach. Traffic is not affected."
