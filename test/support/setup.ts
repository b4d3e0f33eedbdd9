// This file runs before each test file, and what it imports runs once in each worker.
import "./parse-once.ts";
