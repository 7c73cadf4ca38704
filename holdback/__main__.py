from holdback.cli import main

raise SystemExit(main())
