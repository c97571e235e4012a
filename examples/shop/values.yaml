host: shop.test
greeting: Welcome
replicas: 2
# How many of the files in migrations/ to run.
schemaVersion: 1
backupSchedule: "0 3 * * *"
# A Secret with the key "password". It is not the chart's, since it must last as long as the data.
passwordSecret: shop-db
# "make example-images" builds these.
images:
  nginx: localhost/shop-nginx:v1
  postgres: localhost/shop-postgres:v1
