# Prometheus alert rules for wakegate. Each expression ends with a line that holds its threshold.
# Every replica reports the whole count of pods, hence `max`, and its own requests, hence `sum`.
groups:
  - name: wakegate-apps
    rules:
      - alert: WakegateRevisionNotReady
        expr: |
          (
            max by (job, namespace, app, revision) (wakegate_pods_desired)
            unless max by (job, namespace, app, revision) (wakegate_pods_ready) > 0
          )
          > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.app }} has had no ready pod for 10 minutes"
          description: "Revision {{ $labels.revision }} wants pods. `kubectl get wgapp` gives the reason."

      # An outcome's series begins with its first count, which `increase` alone would miss. That
      # count is recent if a scrape in the window found the revision without the series, or found
      # the revision just loaded. A gap in the scrapes proves neither.
      - alert: WakegateHeldRequestsLost
        expr: |
          sum by (job, namespace, app, revision, outcome) (
            (
              wakegate_requests_total{outcome=~"queue_full|failed_start|hold_timeout"}
              and count_over_time(wakegate_requests_total{outcome=~"queue_full|failed_start|hold_timeout"}[10m])
                < ignoring (outcome) group_left count_over_time(wakegate_pods_desired[10m])
            )
            or (
              wakegate_requests_total{outcome=~"queue_full|failed_start|hold_timeout"}
              and ignoring (outcome) min_over_time(wakegate_revision_age_seconds[10m]) < 120
            )
            or increase(wakegate_requests_total{outcome=~"queue_full|failed_start|hold_timeout"}[10m])
          )
          > 0
        labels: {severity: warning}
        annotations:
          summary: "Requests for {{ $labels.namespace }}/{{ $labels.app }} found no pod"
          description: "They ended as {{ $labels.outcome }}. Mend the start, or raise maxScale or the hold limits."

      - alert: WakegateRequestsQueueing
        expr: |
          (
            sum by (job, namespace, app, revision) (wakegate_requests_held)
            and max by (job, namespace, app, revision) (wakegate_pods_ready) > 0
          )
          > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.app }} has too few pods for its load"
          description: "{{ $value }} requests wait although pods are ready. Raise maxScale or concurrencyLimit."

      - alert: WakegatePodsFailingRequests
        expr: |
          sum by (job, namespace, app, revision) (
            rate(wakegate_requests_total{outcome=~"pod_failed|response_timeout"}[5m])
          )
          / sum by (job, namespace, app, revision) (rate(wakegate_requests_total[5m]))
          > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Pods of {{ $labels.namespace }}/{{ $labels.app }} break off or do not answer"
          description: "This befalls {{ $value | humanizePercentage }} of requests. wakegate's log names the pods."

      - alert: WakegateScaleWritesFailing
        expr: |
          sum by (job, namespace, app, revision) (
            rate(wakegate_scale_writes_total{result=~"refused|unanswered"}[5m])
          )
          > 0
        for: 6m
        labels: {severity: critical}
        annotations:
          summary: "wakegate cannot scale {{ $labels.namespace }}/{{ $labels.app }}"
          description: "The API server refuses its writes or does not answer. The revision's warnings say which."

      - alert: WakegateWrongPodRemoved
        expr: |
          sum by (job, namespace, app, revision) (increase(wakegate_wrong_victims_total[30m]))
          > 0
        labels: {severity: warning}
        annotations:
          summary: "A scale-down of {{ $labels.namespace }}/{{ $labels.app }} removed a pod that was not drained"
          description: "Its requests may have been cut. Look for something else that sets pod-deletion-cost."

      - alert: WakegateAppsRefused
        expr: |
          max by (job) (wakegate_problems)
          > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "wakegate refuses some Apps or certificates"
          description: "The status page lists {{ $value }}. The last good version of each goes on serving."

  - name: wakegate-replicas
    rules:
      - alert: WakegateDown
        expr: |
          (
            count by (job) (wakegate_build_info)
            or 0 * count by (job) (last_over_time(wakegate_build_info[1d]))
          )
          == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No wakegate replica can be scraped"
          description: "If none is running, its Apps get no traffic and nothing wakes them."

      - alert: WakegateNoLeader
        expr: |
          wakegate_leader_heard
          == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The replica at {{ $labels.instance }} hears no leader"
          description: "Its load does not count towards scaling. Check the Lease and the peer port."

      - alert: WakegateReplicaUnheard
        expr: |
          max by (job) (wakegate_replicas_unheard)
          > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The leader does not hear every replica"
          description: "Nothing scales down meanwhile. The leader's status page names them."

      - alert: WakegateConnectionPanicked
        expr: |
          increase(wakegate_connection_panics_total[30m])
          > 0
        labels: {severity: warning}
        annotations:
          summary: "A bug in the replica at {{ $labels.instance }} ended a connection"
          description: "Other connections go on. Please report the lines of its log that say `panicked`."

      - alert: WakegateOutOfFileDescriptors
        expr: |
          (process_open_fds / process_max_fds and on (job, instance) wakegate_build_info)
          > 0.6
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The replica at {{ $labels.instance }} is running out of file descriptors"
          description: "Clients may use two thirds of them. Add replicas, or raise the limit on open files."

      - alert: WakegateAccessLogDropping
        expr: |
          rate(wakegate_access_log_dropped_total[5m])
          > 0
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "The replica at {{ $labels.instance }} drops lines of its access log"
          description: "Whatever reads its standard output is too slow. Traffic is not affected."

      - alert: WakegateSpansLost
        expr: |
          1 - rate(wakegate_spans_exported_total[5m]) / rate(wakegate_spans_total[5m])
          > 0.1
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "The replica at {{ $labels.instance }} loses spans"
          description: "The collector is slow or out of reach. Traffic is not affected."
