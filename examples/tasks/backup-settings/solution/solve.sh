#!/bin/bash
cp settings.ini settings.bak
