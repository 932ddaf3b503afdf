#!/bin/bash
chmod 600 deploy.key
