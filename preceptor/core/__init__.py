"""What training and the service share: tutors, rewards, tables, bundles, the fold and the tracker."""
