apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  annotations:
    run.googleapis.com/client-name: gcloud
    run.googleapis.com/ingress: all
    run.googleapis.com/ingress-status: all
    run.googleapis.com/maxScale: '20'
    run.googleapis.com/minScale: '2'
    run.googleapis.com/urls: '["https://shop-123456789012.europe-west1.run.app"]'
  labels:
    cloud.googleapis.com/location: europe-west1
  name: shop
  namespace: '123456789012'
spec:
  template:
    metadata:
      annotations:
        autoscaling.knative.dev/maxScale: '100'
        run.googleapis.com/cloudsql-instances: store:europe-west1:orders
      labels:
        client.knative.dev/nonce: abcdefghij
        run.googleapis.com/startupProbeType: Default
    spec:
      containerConcurrency: 80
      containers:
      - env:
        - name: PASSWORD
          valueFrom:
            secretKeyRef:
              key: '3'
              name: ORDERS_PASSWORD
        image: europe-west1-docker.pkg.dev/store/images/shop
        ports:
        - containerPort: 8080
          name: http1
        startupProbe:
          failureThreshold: 1
          periodSeconds: 240
          tcpSocket:
            port: 8080
          timeoutSeconds: 240
      nodeSelector:
        run.googleapis.com/accelerator: nvidia-l4
      runtimeClassName: run.googleapis.com/linux-base-image-update
      serviceAccountName: 123456789012-compute@developer.gserviceaccount.com
      volumes:
      - csi:
          driver: gcsfuse.run.googleapis.com
          volumeAttributes:
            bucketName: pictures
        name: pictures
  traffic:
  - latestRevision: true
    percent: 100
status:
  url: https://shop-abcdefghij-ew.a.run.app
