apiVersion: v2
name: shop
description: nginx and PostgreSQL, with a migration and a nightly backup
version: 1.0.0
